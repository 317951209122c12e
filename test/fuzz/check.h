// Each file here fuzzes the parser of the same name in native/parse.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include <cassert>
#include <string>
#include <string_view>

inline bool isViewOf(std::string_view part, std::string_view whole) {
  return part.empty() || (part.data() >= whole.data() && part.data() + part.size() <= whole.data() + whole.size());
}

// A string without NUL bytes.
inline std::string consumeText(FuzzedDataProvider& input, size_t maxLength) {
  const std::string text = input.ConsumeRandomLengthString(maxLength);
  return text.substr(0, text.find('\0'));
}

// Each target checks invariants on arbitrary bytes, and exact results on well-formed input generated from them.
void checkAnyBytes(std::string_view bytes);
void checkWellFormed(FuzzedDataProvider& input);

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  checkAnyBytes({reinterpret_cast<const char*>(data), size});
  FuzzedDataProvider input(data, size);
  checkWellFormed(input);
  return 0;
}
