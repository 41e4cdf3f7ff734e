if(TARGET tbe-parquet)
  # A wheel's programs may be moved into a folder beside its package.
  set(folder bin/${TBE_PARQUET_FOLDER})
  if(SKBUILD AND NOT TBE_PARQUET_FOLDER MATCHES tbe_runtime)
    set(folder ${SKBUILD_DATA_DIR}/${folder})
  endif()
  cmake_path(NORMAL_PATH folder)
  install(TARGETS tbe-parquet DESTINATION ${folder})
  install(FILES ${tbe_arrow_libraries} DESTINATION ${folder})
endif()

# A Python package has the programs and its own module. Any other installation has the library.
if(SKBUILD)
  install(TARGETS tbe-worker tbe DESTINATION ${SKBUILD_SCRIPTS_DIR})
  return()
endif()

include(CMakePackageConfigHelpers)
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/tbe)

install(TARGETS tbe-worker tbe)
install(TARGETS tbe_shared tbe_shampoo tbe_api EXPORT tbe)
install(DIRECTORY include/tbe TYPE INCLUDE)
install(EXPORT tbe NAMESPACE tbe:: FILE tbe-config.cmake DESTINATION ${package})
write_basic_package_version_file(tbe-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/tbe-config-version.cmake DESTINATION ${package})

# Its paths start from the file itself, so the prefix may be chosen when installing.
file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(CONFIGURE OUTPUT tbe.pc @ONLY CONTENT [[
libdir=${pcfiledir}/..
includedir=${libdir}/@headers@

Name: tbe
Description: @PROJECT_DESCRIPTION@
Version: @PROJECT_VERSION@
Cflags: -I${includedir}
Libs: -L${libdir} -ltbe
]])
install(FILES ${PROJECT_BINARY_DIR}/tbe.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
