pkg_check_modules(OPENBLAS REQUIRED IMPORTED_TARGET openblas)
find_package(ZLIB REQUIRED)

add_executable(hearsay-mlp mlp/main.c mlp/dataset.c mlp/network.c mlp/shard.c)
target_link_libraries(hearsay-mlp PRIVATE Hearsay::hearsay PkgConfig::OPENBLAS ZLIB::ZLIB m)
install(TARGETS hearsay-mlp)

add_executable(line line.c)
target_link_libraries(line PRIVATE Hearsay::hearsay)
