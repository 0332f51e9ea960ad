# What `cmake --install` puts where, in the components worker, coordinator and docs.
include(GNUInstallDirs)
set(deploy ${CMAKE_CURRENT_LIST_DIR})
set(man ${CMAKE_BINARY_DIR}/man)

# systemd looks under lib/ whatever CMAKE_INSTALL_LIBDIR is.
set(SHIMMER_UNIT_DIR lib/systemd/system CACHE STRING "Where systemd units are installed")
set(SHIMMER_SYSUSERS_DIR lib/sysusers.d CACHE STRING "Where the services' user is declared")
set(SHIMMER_NATIVE_PROGRAMS "" CACHE PATH
  "When cross-compiling, the bin folder of a native build, to write the manual pages")

# A program writes its own manual pages, so one that runs on this machine is needed.
function(install_manual program component)
  if(SHIMMER_NATIVE_PROGRAMS)
    set(writer ${SHIMMER_NATIVE_PROGRAMS}/${program})
  elseif(NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR)
    set(writer ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:${program}>)
  else()
    message(WARNING "${program} gets no manual pages. Set CMAKE_CROSSCOMPILING_EMULATOR or "
      "SHIMMER_NATIVE_PROGRAMS to have them.")
    return()
  endif()
  add_custom_command(OUTPUT ${man}/${program}/${program}.1
    COMMAND ${CMAKE_COMMAND} "-DWRITER=${writer}" -DPROGRAM=${program} -DFOLDER=${man}/${program}
      -P ${deploy}/man/write.cmake
    DEPENDS ${program} ${deploy}/man/write.cmake ${deploy}/man/closing.roff
    COMMENT "Writing the manual pages of ${program}" VERBATIM)
  add_custom_target(${program}-manual ALL DEPENDS ${man}/${program}/${program}.1)
  install(DIRECTORY ${man}/${program}/ DESTINATION ${CMAKE_INSTALL_MANDIR}/man1
    COMPONENT ${component})
endfunction()

function(install_program program component unit config)
  install(TARGETS ${program} COMPONENT ${component})
  install_manual(${program} ${component})
  # Only an example: installing again must not overwrite what was edited in /etc.
  install(FILES ${deploy}/config/${config} DESTINATION ${CMAKE_INSTALL_DATADIR}/shimmer
    COMPONENT ${component})
  install(FILES ${deploy}/systemd/${unit} DESTINATION ${SHIMMER_UNIT_DIR} COMPONENT ${component})
  # The unit names its program by a full path, which `--prefix` may change until the last moment.
  string(CONFIGURE [[
    get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}/" ABSOLUTE)
    get_filename_component(bin "@CMAKE_INSTALL_BINDIR@" ABSOLUTE BASE_DIR "${prefix}")
    get_filename_component(units "@SHIMMER_UNIT_DIR@" ABSOLUTE BASE_DIR "${prefix}")
    file(READ "@deploy@/systemd/@unit@" text)
    string(REPLACE "=/usr/bin/@program@ " "=\"${bin}/@program@\" " text "${text}")
    file(WRITE "$ENV{DESTDIR}${units}/@unit@" "${text}")
  ]] code @ONLY)
  install(CODE "${code}" COMPONENT ${component})
endfunction()

# The coordinator starts workers of its own, so what both need goes with the worker.
install_program(shimmer-worker worker shimmer-worker.service worker.conf)
install(FILES ${deploy}/systemd/sysusers.conf DESTINATION ${SHIMMER_SYSUSERS_DIR}
  RENAME shimmer.conf COMPONENT worker)
install(FILES ${deploy}/man/shimmer.conf.5 DESTINATION ${CMAKE_INSTALL_MANDIR}/man5
  COMPONENT worker)
if(SHIMMER_COORDINATOR)
  install_program(shimmer coordinator shimmer.service serve.conf)
  install(FILES README.md TYPE DOC COMPONENT docs)
  install(DIRECTORY docs TYPE DOC COMPONENT docs)
endif()

include(${deploy}/debian/packages.cmake)
