pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)

# unit/test_*.c are cmocka suites. Each other C file is a program that a test or benchmark runs.
file(GLOB sources CONFIGURE_DEPENDS unit/*.c tools/*.c bench/*.c)
set(libraries coordinator worker)
if(NOT SHIMMER_COORDINATOR)
  # A worker's build has only the suites that check its arithmetic.
  list(FILTER sources INCLUDE REGEX
    "/test_((matrix|vector)_kernels|attention|delta_rule|expert_slices|weight_formats)\\.c$")
  set(libraries worker)
endif()
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ${libraries})
  if(name MATCHES "^test_")
    target_link_libraries(${name} PRIVATE PkgConfig::cmocka)
    add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  endif()
endforeach()
if(TARGET slowdisk)
  pkg_check_modules(fuse3 REQUIRED IMPORTED_TARGET fuse3)
  target_link_libraries(slowdisk PRIVATE PkgConfig::fuse3)
endif()

# The AVX-VNNI and AVX-512 sources again, through SIMDe 0.7.4 or later. Their objects come before
# the engine's, so the suite that links them runs on any CPU with AVX2.
find_file(SIMDE_VNNI simde/x86/avx512/dpbusd.h)
if(SIMDE_VNNI AND HAVE_avxvnni AND HAVE_avx512)
  file(GLOB wide CONFIGURE_DEPENDS ../engine/kernels/*_avxvnni.c ../engine/kernels/*_avx512.c)
  add_library(emulated OBJECT ${wide})
  target_compile_options(emulated PRIVATE -O1 -g1 -mavx2 -mfma -mf16c -Wno-psabi
    -include ${CMAKE_CURRENT_SOURCE_DIR}/support/emulated_x86.h)
  set_target_properties(emulated PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  add_executable(test_wide_emulated unit/test_wide_kernels.c)
  target_compile_definitions(test_wide_emulated PRIVATE EMULATED)
  target_link_libraries(test_wide_emulated PRIVATE emulated engine PkgConfig::cmocka)
  add_test(NAME test_wide_emulated COMMAND test_wide_emulated)
endif()
