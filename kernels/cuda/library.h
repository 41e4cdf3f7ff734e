// NVIDIA's libraries are loaded when first needed, so that a program starts on a machine without
// them.
#pragma once

#include <string>

namespace tbe::cuda {

constexpr const char* kDriver = "libcuda.so.1";

/// Takes the function from the program itself, else from `file` on the loader's path, else from
/// `file` in the toolkit of this build. Throws SystemError.
void* find_function(const std::string& file, const char* name);

}  // namespace tbe::cuda

/// Declares a member that points to the library's function of the same name.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define TBE_LOADED_FUNCTION(file, name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(cuda::find_function(file, #name))
// NOLINTEND(bugprone-macro-parentheses)
