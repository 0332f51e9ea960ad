cmake_minimum_required(VERSION 3.18)
project(shimmer VERSION 0.1.0 LANGUAGES C)

option(SHIMMER_TESTS "Build the unit tests and benchmarks" OFF)
option(SHIMMER_COORDINATOR "Build shimmer itself, and not only shimmer-worker" ON)
option(SHIMMER_SIMD "Build the vector kernels, which take most of the time to compile" ON)
option(SHIMMER_WERROR "Treat warnings as errors" OFF)
option(SHIMMER_FUZZ "Build the fuzzers too; needs clang, the tests and a sanitizer" OFF)
set(SHIMMER_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_FLAGS_RELEASE "-O2 -g")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)

# Logits must not depend on the compiler's choice to fuse a multiply with an add.
add_compile_options(-ffp-contract=off -fno-math-errno
  -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wformat-security
  -Wno-missing-field-initializers)
add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64 SHIMMER_VERSION="${PROJECT_VERSION}")
if(SHIMMER_WERROR)
  add_compile_options(-Werror)
endif()
if(SHIMMER_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=${SHIMMER_SANITIZE} -fno-sanitize-recover=all
    -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${SHIMMER_SANITIZE})
  add_compile_definitions(SANITIZED)
  # With this check clang refuses NULL + 0, which an empty buffer gives, and C2y defines.
  add_compile_options($<$<C_COMPILER_ID:Clang>:-fno-sanitize=pointer-overflow>)
endif()
if(SHIMMER_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link -fno-sanitize-coverage=stack-depth
    -fsanitize-coverage-ignorelist=${PROJECT_SOURCE_DIR}/tests/fuzz/unguided.txt)
endif()
add_link_options(LINKER:--as-needed)
include_directories(${PROJECT_SOURCE_DIR})

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
foreach(package json-c libxxhash libpcre2-8 libutf8proc libzmq libsodium libprotobuf-c liburing)
  pkg_check_modules(${package} REQUIRED IMPORTED_TARGET ${package})
endforeach()

# The instruction sets that have kernels. The program chooses among them at run time.
set(isas avx2 avxvnni avx512 neon)
set(avx2_flags -mavx2 -mfma -mf16c)
set(avxvnni_flags ${avx2_flags} -mavxvnni)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512vl -mavx512vnni)
set(neon_flags -march=armv8.2-a+dotprod)
set(built_isas "")
if(NOT SHIMMER_SIMD)
  add_compile_definitions(SCALAR_ONLY)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(built_isas neon)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(built_isas avx2)
  # The sets that extend AVX2 are left out where the compiler does not know their flags.
  include(CheckCCompilerFlag)
  foreach(isa avxvnni avx512)
    list(JOIN ${isa}_flags " " flags)
    check_c_compiler_flag("${flags}" HAVE_${isa})
    if(HAVE_${isa})
      list(APPEND built_isas ${isa})
      string(TOUPPER HAVE_${isa} macro)
      set_property(SOURCE engine/kernels/isa.c APPEND PROPERTY COMPILE_DEFINITIONS ${macro})
    endif()
  endforeach()
endif()

# A library of every C file under a folder, but for its main.c.
function(folder_library folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.c)
  list(FILTER sources EXCLUDE REGEX "/main\\.c$")
  foreach(isa ${isas})
    if(isa IN_LIST built_isas)
      set(files ${sources})
      list(FILTER files INCLUDE REGEX "_${isa}\\.c$")
      set_property(SOURCE ${files} PROPERTY COMPILE_OPTIONS ${${isa}_flags})
    else()
      list(FILTER sources EXCLUDE REGEX "_${isa}\\.c$")
    endif()
  endforeach()
  add_library(${folder} STATIC ${sources})
  target_link_libraries(${folder} PUBLIC ${ARGN})
endfunction()

folder_library(engine PkgConfig::json-c PkgConfig::libxxhash PkgConfig::libpcre2-8
  PkgConfig::libutf8proc Threads::Threads m)
folder_library(proto engine PkgConfig::libzmq PkgConfig::libsodium PkgConfig::libprotobuf-c)
folder_library(worker proto PkgConfig::liburing)

find_program(PROTOC protoc-c REQUIRED)
set(generated ${CMAKE_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(OUTPUT ${generated}/wire.pb-c.c ${generated}/wire.pb-c.h
  COMMAND ${PROTOC} --proto_path=${PROJECT_SOURCE_DIR}/proto --c_out=${generated} wire.proto
  DEPENDS proto/wire.proto)
add_custom_target(generated_sources DEPENDS ${generated}/wire.pb-c.h)
add_dependencies(proto generated_sources)
target_sources(proto PRIVATE ${generated}/wire.pb-c.c)
target_include_directories(proto SYSTEM PUBLIC ${generated})

if(SHIMMER_COORDINATOR)
  foreach(package libcurl libcrypto libedit libevent libjpeg libpng zlib)
    pkg_check_modules(${package} REQUIRED IMPORTED_TARGET ${package})
  endforeach()
  folder_library(coordinator proto PkgConfig::libcurl PkgConfig::libcrypto PkgConfig::libedit
    PkgConfig::libevent PkgConfig::libjpeg PkgConfig::libpng PkgConfig::zlib)
  file(GLOB web_files CONFIGURE_DEPENDS
    coordinator/web/*.html coordinator/web/*.css coordinator/web/*.js coordinator/web/*.svg)
  add_custom_command(OUTPUT ${generated}/web_files.c
    COMMAND ${CMAKE_COMMAND} "-DFILES=${web_files}" -DOUTPUT=${generated}/web_files.c
      -P ${PROJECT_SOURCE_DIR}/coordinator/web/embed.cmake
    DEPENDS ${web_files} coordinator/web/embed.cmake VERBATIM)
  target_sources(coordinator PRIVATE ${generated}/web_files.c)
  add_executable(shimmer coordinator/cli/main.c)
  target_link_libraries(shimmer PRIVATE coordinator)
endif()
add_executable(shimmer-worker worker/main.c)
target_link_libraries(shimmer-worker PRIVATE worker)

include(deploy/install.cmake)

if(SHIMMER_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
