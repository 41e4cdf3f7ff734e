# The flags of all our C++ code. Nothing here ties the binaries to the processor that built them.
set(tbe_flags -Wall -Wextra -Wshadow -fno-math-errno -fno-semantic-interposition)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  list(APPEND tbe_flags -Wno-restrict)  # it fires inside std::string
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  list(APPEND tbe_flags -Wno-subobject-linkage)  # it takes the files of a batch for headers
endif()
if(TBE_WERROR)
  list(APPEND tbe_flags -Werror)
endif()
if(TBE_SANITIZE)
  list(APPEND tbe_flags -fsanitize=address,undefined -fno-sanitize-recover=all
       -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # With the sanitizers on, GCC gives this warning falsely inside the standard <regex> header.
    list(APPEND tbe_flags -Wno-maybe-uninitialized)
  endif()
  add_link_options(-fsanitize=address,undefined)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${tbe_flags}>")

# Most of a file's time goes into the templates of libraries, so a target's files are compiled in
# batches. Their private names must differ.
set(CMAKE_UNITY_BUILD ON CACHE BOOL "Compile several files as one")
set(CMAKE_UNITY_BUILD_BATCH_SIZE 18)

# Files that Highway includes again for each instruction set, or that two targets compile.
function(tbe_compile_apart)
  set_source_files_properties(${ARGN} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

# tbe_library(name SOURCES ... USES ... HIDES ...): its headers need USES, its sources also HIDES.
function(tbe_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES;HIDES")
  add_library(${name} STATIC ${arg_SOURCES})
  target_link_libraries(${name} PUBLIC ${arg_USES} PRIVATE ${arg_HIDES})
endfunction()

# A shared library that users link as tbe::<alias>. It exports only what the map names.
function(tbe_installed_library target file alias map)
  set(map ${CMAKE_CURRENT_SOURCE_DIR}/${map})
  target_link_options(${target} PRIVATE LINKER:--version-script=${map})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file} EXPORT_NAME ${alias}
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib LINK_DEPENDS ${map})
  add_library(tbe::${alias} ALIAS ${target})
endfunction()

# Before the target is built, fails if a file of these folders includes one of a later folder.
function(tbe_check_layers target)
  add_custom_target(tbe_layers_check VERBATIM COMMENT "Checking the order of the folders"
    COMMAND ${CMAKE_COMMAND} "-DLAYERS=${ARGN}" -P ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/layers.cmake
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  add_dependencies(${target} tbe_layers_check)
endfunction()
