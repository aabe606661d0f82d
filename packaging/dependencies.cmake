# Finds the libraries that Hearsay needs, or says how to get them. Someone who runs `pip install`
# sees no other advice.
find_package(PkgConfig)
set(missing "")
if(PKG_CONFIG_FOUND)
  pkg_check_modules(FABRIC libfabric>=1.11)
  if(NOT FABRIC_FOUND)
    list(APPEND missing "libfabric (1.11 or later)")
  endif()
  pkg_check_modules(JANSSON IMPORTED_TARGET jansson>=2.11)
  if(NOT JANSSON_FOUND)
    list(APPEND missing "Jansson (2.11 or later)")
  endif()
else()
  set(missing pkg-config)
endif()

if(missing)
  list(JOIN missing " or " missing)
  message(FATAL_ERROR
    "Hearsay cannot find ${missing}. One of these installs all that it needs:\n"
    "  sudo apt-get install pkg-config libfabric-dev libjansson-dev\n"
    "  sudo dnf install pkgconf libfabric-devel jansson-devel\n"
    "Without root, load your site's modules, or use conda:\n"
    "  conda install -c conda-forge pkg-config libfabric-devel jansson\n"
    "For a copy elsewhere, add its lib/pkgconfig folder to PKG_CONFIG_PATH.")
endif()
