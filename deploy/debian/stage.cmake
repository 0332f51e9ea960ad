# Turns each installed tree into what Debian expects, just before CPack packs it.
file(GLOB trees LIST_DIRECTORIES true ${CPACK_TEMPORARY_DIRECTORY}/*)
foreach(tree ${trees})
  # dpkg guards edits to conffiles, so here the examples can be the real files.
  file(MAKE_DIRECTORY ${tree}/etc)
  file(RENAME ${tree}/usr/share/shimmer ${tree}/etc/shimmer)

  file(GLOB_RECURSE pages ${tree}/usr/share/man/*)
  if(pages)
    execute_process(COMMAND gzip -9n ${pages} COMMAND_ERROR_IS_FATAL ANY)
  endif()
endforeach()
