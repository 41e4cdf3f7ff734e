# Parquet needs Apache Arrow, which few systems have a package of. The pyarrow wheel holds its headers
# and libraries, and those need no Python. Only the Parquet module links them.
set(TBE_PYARROW "" CACHE PATH "The folder of the pyarrow package, unless Python_EXECUTABLE has it")
set(tbe_pyarrow ${TBE_PYARROW})
if(NOT tbe_pyarrow AND Python_EXECUTABLE)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import pyarrow; print(*pyarrow.__path__)"
    OUTPUT_VARIABLE tbe_pyarrow OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT tbe_pyarrow)
  message(STATUS "Building without Parquet: set TBE_PYARROW to have it")
  return()
endif()

file(GLOB tbe_arrow_libraries ${tbe_pyarrow}/libarrow.so.???? ${tbe_pyarrow}/libparquet.so.????)
list(LENGTH tbe_arrow_libraries found)
if(NOT found EQUAL 2)
  message(FATAL_ERROR "${tbe_pyarrow} lacks Arrow's libraries: install pyarrow from its wheel")
endif()
add_library(tbe::arrow INTERFACE IMPORTED)
target_include_directories(tbe::arrow INTERFACE ${tbe_pyarrow}/include)
target_link_libraries(tbe::arrow INTERFACE ${tbe_arrow_libraries})
