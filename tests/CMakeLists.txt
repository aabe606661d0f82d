pkg_check_modules(CRITERION REQUIRED IMPORTED_TARGET criterion)

file(GLOB sources CONFIGURE_DEPENDS support/*.c unit/*.c system/*.c)
add_executable(hearsay-tests ${sources})
target_link_libraries(hearsay-tests PRIVATE hearsay_inside PkgConfig::CRITERION m)
target_compile_definitions(hearsay-tests PRIVATE
  SOURCE_DIR="${PROJECT_SOURCE_DIR}" BUILD_DIR="${PROJECT_BINARY_DIR}"
  SANITIZERS="${sanitizers}")
add_dependencies(hearsay-tests hearsay_command hearsay-mlp line)

foreach(name kernels memory)
  add_executable(bench-${name} bench/${name}.c)
  target_link_libraries(bench-${name} PRIVATE hearsay_inside m)
endforeach()
