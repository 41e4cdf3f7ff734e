# usage: cmake -DLAYERS=FOLDER;... -P layers.cmake
# Fails if a source file includes anything of the project but the public API, its own folder and those
# before it in the list.
cmake_minimum_required(VERSION 3.22)
set(allowed tbe)
foreach(folder include ${LAYERS})
  list(APPEND allowed ${folder})
  list(JOIN allowed "|" pattern)
  file(GLOB_RECURSE files ${folder}/*.h ${folder}/*.cc ${folder}/*.cu)
  foreach(file IN LISTS files)
    file(STRINGS ${file} lines REGEX "^#include \"")
    list(FILTER lines EXCLUDE REGEX "^#include \"(${pattern})/")
    foreach(line IN LISTS lines)
      message(SEND_ERROR "${file} has ${line}, but ${folder}/ may include only ${pattern}")
    endforeach()
  endforeach()
endforeach()
