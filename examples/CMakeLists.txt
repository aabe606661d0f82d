pkg_check_modules(OPENBLAS REQUIRED IMPORTED_TARGET openblas)
find_package(ZLIB REQUIRED)

add_library(mlp OBJECT mlp/main.c mlp/cpu.c mlp/dataset.c mlp/network.c)
target_include_directories(mlp PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(mlp PUBLIC PkgConfig::OPENBLAS ZLIB::ZLIB m)

add_executable(hearsay-mlp)
target_link_libraries(hearsay-mlp PRIVATE mlp Hearsay::hearsay)
set_target_properties(hearsay-mlp PROPERTIES LINKER_LANGUAGE C)
if(CMAKE_CUDA_COMPILER AND TARGET CUDA::cublas)
  target_sources(hearsay-mlp PRIVATE mlp/cuda.c mlp/cuda_kernels.cu)
  target_link_libraries(hearsay-mlp PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
  # cuBLAS is loaded at run time, so the program remembers where it was.
  get_filename_component(cublas_folder ${CUDA_cublas_LIBRARY} DIRECTORY)
  set_property(TARGET hearsay-mlp APPEND PROPERTY INSTALL_RPATH ${cublas_folder})
  set_property(TARGET hearsay-mlp APPEND PROPERTY BUILD_RPATH ${cublas_folder})
else()
  target_sources(hearsay-mlp PRIVATE mlp/cuda_absent.c)
endif()
install(TARGETS hearsay-mlp)

foreach(name line embedding parameter_server)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE Hearsay::hearsay m)
endforeach()

add_subdirectory(plugins)
