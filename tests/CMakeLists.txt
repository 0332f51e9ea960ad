pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)

# unit/test_*.c are cmocka suites. Each other C file is a program that a test or benchmark runs.
file(GLOB sources CONFIGURE_DEPENDS unit/*.c tools/*.c bench/*.c)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE coordinator worker)
  if(name MATCHES "^test_")
    target_link_libraries(${name} PRIVATE PkgConfig::cmocka)
    add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  endif()
endforeach()
