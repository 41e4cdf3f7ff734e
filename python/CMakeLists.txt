if(NOT nanobind_DIR)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NB_SUPPRESS_WARNINGS NB_DOMAIN tbe
  native/columns.cc native/communicators.cc native/embeddings.cc native/functional.cc native/module.cc
  native/predictor.cc native/results.cc)
target_compile_options(nanobind-static PRIVATE -w)  # our warnings are for our code
target_link_libraries(_native PRIVATE tbe_serving)
# So that its CUDA runtime clashes with no other in the process, such as PyTorch's.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)

nanobind_add_module(_shampoo NB_SUPPRESS_WARNINGS NB_DOMAIN tbe native/shampoo.cc)
target_link_libraries(_shampoo PRIVATE tbe_dense)
target_link_options(_shampoo PRIVATE LINKER:--exclude-libs,ALL)

# With this folder on PYTHONPATH, the package runs from the sources. nanobind writes the stubs of
# the native modules there, and mypy checks it there.
set(package ${CMAKE_CURRENT_BINARY_DIR}/tbe_runtime)
set_target_properties(_native _shampoo PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tbe_runtime
  tbe_runtime/*.py tbe_runtime/py.typed tbe_runtime/torch tbe_runtime/torchrec)
foreach(source ${sources})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tbe_runtime/${source} ${package}/${source} SYMBOLIC)
endforeach()

foreach(module _native _shampoo)
  nanobind_add_stub(${module}_stub MODULE tbe_runtime.${module} OUTPUT ${package}/${module}.pyi
    PYTHON_PATH ${CMAKE_CURRENT_BINARY_DIR} DEPENDS _native _shampoo INCLUDE_PRIVATE)
  if(SKBUILD)
    install(TARGETS ${module} DESTINATION tbe_runtime)
    install(FILES ${package}/${module}.pyi DESTINATION tbe_runtime)
  endif()
endforeach()
