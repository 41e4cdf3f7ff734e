tbe_library(tbe_monitoring
  SOURCES http_server.cc registry.cc
  USES tbe_config PkgConfig::Prometheus
  HIDES Boost::boost Threads::Threads)

foreach(file page.html page.css draw.js compare.js page.js)
  string(REPLACE . _ variable ${file})
  file(READ page/${file} ${variable})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${file})
endforeach()
configure_file(page_template.cc.in page_template.cc @ONLY)
tbe_library(tbe_page SOURCES ${CMAKE_CURRENT_BINARY_DIR}/page_template.cc USES tbe_config)
