# A project of its own: copy this folder anywhere, and build it against an installed Hearsay.
cmake_minimum_required(VERSION 3.18)
project(MyPlugins C)
if(NOT TARGET Hearsay::hearsay)
  find_package(Hearsay 0.1 REQUIRED)
endif()

# A plug-in needs only the headers.
foreach(name momentum_gossip int4)
  add_library(${name} MODULE ${name}.c)
  set_target_properties(${name} PROPERTIES PREFIX "" C_STANDARD 11)
  target_compile_options(${name} PRIVATE -O2)
  target_include_directories(${name} PRIVATE
    $<TARGET_PROPERTY:Hearsay::hearsay,INTERFACE_INCLUDE_DIRECTORIES>)
endforeach()
