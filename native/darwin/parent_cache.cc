#include "darwin/parent_cache.h"

#include "darwin/bounded_cache.h"

namespace gleaner::darwin {
namespace {

// Never destroyed: our threads may outlive main().
auto& identitiesById = *new BoundedCache<Identity>;
auto& identitiesByVersion = *new BoundedCache<Identity>;

}  // namespace

std::optional<UniqueIds> readUniqueIds(Identity process) {
  InfoWithUniqueIds reply{};
  if (fetchInfo(process.pid, kInfoWithUniqueIdsFlavor, kIncludeZombies, reply) != 0) return std::nullopt;
  if (toMicroseconds(reply.info.pbi_start_tvsec, reply.info.pbi_start_tvusec) != process.start) return std::nullopt;
  return reply.ids;
}

void cacheParent(Identity process, const UniqueIds& ids) {
  identitiesById.set(ids.id, process);
  identitiesByVersion.set(ids.version, process);
}

std::optional<Identity> findOriginalParent(const UniqueIds& child) {
  const auto exact = child.originalParentVersion ? identitiesByVersion.find(child.originalParentVersion) : std::nullopt;
  return exact ? exact : identitiesById.find(child.parentId);
}

}  // namespace gleaner::darwin
