#include "parse/procargs.h"

#include "check.h"

using gleaner::parseProcArgs;

void checkAnyBytes(std::string_view reply) {
  const auto parsed = parseProcArgs(reply);
  if (!parsed) return;
  assert(isViewOf(parsed->arguments, reply));
  if (!parsed->environment) return;
  const std::string_view environment = *parsed->environment;
  assert(isViewOf(environment, reply) && !environment.empty() && environment[0] != '\0');
  // No byte is both an argument and a variable, and a variable never starts in the middle of a string.
  assert(environment.data() >= parsed->arguments.data() + parsed->arguments.size());
  assert(parsed->arguments.empty() || environment.data()[-1] == '\0');
}

static std::string createReply(int32_t argc, const std::string& path, const std::string& strings) {
  return std::string(reinterpret_cast<char*>(&argc), sizeof argc) + path + std::string(8 - path.size() % 8, '\0') +
         strings;
}

void checkWellFormed(FuzzedDataProvider& input) {
  const std::string program = "p" + std::string(input.ConsumeIntegralInRange(0, 16), 'x');
  const std::string path = "/bin/" + program;
  const int32_t argc = input.ConsumeIntegralInRange(1, 6);
  std::string arguments = input.PickValueInArray({path, program, std::string()}) + '\0';
  for (int index = 1; index < argc; index++) arguments += consumeText(input, 24) + '\0';
  std::string environment;
  for (int count = input.ConsumeIntegralInRange(0, 6); count > 0; count--) {
    environment += "K" + consumeText(input, 8) + "=" + consumeText(input, 24) + '\0';
  }
  environment += std::string(input.ConsumeIntegralInRange(0, 7), '\0') + std::string("pfz=0x1\0ptr_munge=\0", 19);
  const std::string_view expected = std::string_view(environment).substr(environment.find_first_not_of('\0'));

  const std::string plain = createReply(argc, path, arguments + environment);
  assert(parseProcArgs(plain)->arguments == arguments);
  assert(parseProcArgs(plain)->environment == expected);

  const std::string withoutEnvironment = createReply(argc, path, arguments);
  assert(parseProcArgs(withoutEnvironment)->arguments == arguments);
  assert(!parseProcArgs(withoutEnvironment)->environment);

  // A title of any length loses no variable, provided that the environment has at least `argc` strings.
  if (arguments.size() < 2 || std::count(expected.begin(), expected.end(), '\0') < argc) return;
  std::string title(input.ConsumeIntegralInRange<size_t>(1, arguments.size() - 1), 't');
  title.resize(arguments.size());
  const std::string withTitle = createReply(argc, path, title + environment);
  assert(parseProcArgs(withTitle)->environment == expected);
  assert(parseProcArgs(withTitle)->arguments.find('=') == std::string_view::npos);
}
