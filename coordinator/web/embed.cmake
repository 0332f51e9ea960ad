# Writes the table that files.h declares: cmake -DFILES=A;B -DOUTPUT=FILE -P embed.cmake
set(type.html "text/html; charset=utf-8")
set(type.css "text/css; charset=utf-8")
set(type.js "text/javascript; charset=utf-8")
set(type.svg "image/svg+xml")

set(rows "")
foreach(path ${FILES})
  get_filename_component(name ${path} NAME)
  get_filename_component(extension ${path} LAST_EXT)
  file(SIZE ${path} size)
  file(READ ${path} hex HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
  string(APPEND rows
    "{\"${name}\", \"${type${extension}}\", (const unsigned char[]){${bytes}0}, ${size}},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"coordinator/web/files.h\"\n"
  "const struct web_file web_files[] = {\n${rows}{0}};\n")
