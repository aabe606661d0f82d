pkg_check_modules(OPENBLAS REQUIRED IMPORTED_TARGET openblas)
find_package(ZLIB REQUIRED)

add_library(common OBJECT common/cpu.c common/program.c)
target_include_directories(common PUBLIC common ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(common PUBLIC PkgConfig::OPENBLAS ZLIB::ZLIB m)

# hearsay-NAME, from the folder NAME. The tests link its host objects to another CUDA.
function(add_trainer name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.c)
  add_library(${name} OBJECT ${sources})
  target_link_libraries(${name} PUBLIC common)

  set(program hearsay-${name})
  add_executable(${program})
  target_link_libraries(${program} PRIVATE ${name} common Hearsay::hearsay)
  set_target_properties(${program} PROPERTIES LINKER_LANGUAGE C)
  if(CMAKE_CUDA_COMPILER AND TARGET CUDA::cublas)
    target_sources(${program} PRIVATE common/cuda.c ${name}/cuda_kernels.cu)
    target_link_libraries(${program} PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
    # cuBLAS is loaded at run time, so the program remembers where it was.
    get_filename_component(cublas_folder ${CUDA_cublas_LIBRARY} DIRECTORY)
    set_property(TARGET ${program} APPEND PROPERTY INSTALL_RPATH ${cublas_folder})
    set_property(TARGET ${program} APPEND PROPERTY BUILD_RPATH ${cublas_folder})
  else()
    target_sources(${program} PRIVATE common/cuda_absent.c)
  endif()
  install(TARGETS ${program})
endfunction()

add_trainer(mlp)
add_trainer(gpt)
target_compile_options(gpt PRIVATE -fno-math-errno) # or no loop with a square root is vectorised

foreach(name line embedding parameter_server)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE Hearsay::hearsay m)
endforeach()

add_subdirectory(plugins)
