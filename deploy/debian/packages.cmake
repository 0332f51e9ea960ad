# The .deb packages, for CPack. deploy/make-debs runs it, and names the maintainer.
set(CPACK_GENERATOR DEB)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
# With DESTDIR, the install rules see the real prefix, which they write into the units.
set(CPACK_SET_DESTDIR ON)
set(CPACK_INSTALL_PREFIX /usr)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/stage.cmake)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Mixture-of-Experts inference on the drives of a cluster")

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
# Left to itself, CPack takes a worker-only build for one without components.
get_cmake_property(CPACK_COMPONENTS_ALL COMPONENTS)
set(CPACK_COMPONENT_WORKER_GROUP worker)
set(CPACK_COMPONENT_COORDINATOR_GROUP coordinator)
set(CPACK_COMPONENT_DOCS_GROUP coordinator)

# A package has one service, which bears its name, and that service's configuration file.
function(debian_package group package config depends description)
  set(folder ${CMAKE_BINARY_DIR}/debian/${package})
  set(control ${folder}/conffiles)
  file(WRITE ${control} "/etc/shimmer/${config}\n")
  foreach(script postinst prerm postrm)
    configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${script} ${folder}/${script} @ONLY)
    list(APPEND control ${folder}/${script})
  endforeach()
  set(CPACK_DEBIAN_${group}_PACKAGE_NAME ${package} PARENT_SCOPE)
  set(CPACK_DEBIAN_${group}_PACKAGE_CONTROL_EXTRA ${control} PARENT_SCOPE)
  set(CPACK_DEBIAN_${group}_PACKAGE_DEPENDS ${depends} PARENT_SCOPE)
  set(CPACK_DEBIAN_${group}_DESCRIPTION "${description}" PARENT_SCOPE)
endfunction()

debian_package(WORKER shimmer-worker worker.conf passwd
  "Shimmer's worker keeps slices of a model's experts on this machine's drives,
and computes them for a coordinator.")
debian_package(COORDINATOR shimmer serve.conf
  "shimmer-worker (= ${PROJECT_VERSION}), ca-certificates"
  "Shimmer's coordinator spreads a model over workers, runs it, and serves it to
OpenAI, Anthropic and MCP clients.")

include(CPack)
