# libhearsay.a is one object, with the CUDA runtime inside and only the public names global. So it
# needs only Jansson and the C library, and cannot clash with a program's own symbols or its own
# CUDA runtime.
list(TRANSFORM library_layers REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
if(CMAKE_CUDA_COMPILER)
  list(APPEND objects $<TARGET_FILE:CUDA::cudart_static>)
endif()
add_custom_command(OUTPUT hearsay.o
  COMMAND ${CMAKE_LINKER} -r --force-group-allocation -o hearsay.o "${objects}"
  COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=hearsay_* hearsay.o
  DEPENDS ${library_layers} "${objects}"
  COMMAND_EXPAND_LISTS VERBATIM)

add_library(hearsay_static STATIC ${PROJECT_BINARY_DIR}/hearsay.o)
add_library(Hearsay::static ALIAS hearsay_static)
target_include_directories(hearsay_static INTERFACE
  $<TARGET_PROPERTY:hearsay,INTERFACE_INCLUDE_DIRECTORIES>)
# Jansson goes by its flags and not its path, so that a package serves on another machine too.
list(JOIN JANSSON_LDFLAGS " " pc_jansson)
target_link_libraries(hearsay_static INTERFACE ${JANSSON_LDFLAGS} pthread ${CMAKE_DL_LIBS} m rt)
set_target_properties(hearsay_static PROPERTIES OUTPUT_NAME hearsay EXPORT_NAME static
  LINKER_LANGUAGE C ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
