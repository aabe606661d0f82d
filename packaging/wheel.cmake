# What a Python wheel holds beside python/hearsay. pyproject.toml has scikit-build-core run this.

# A wheel cannot hold symbolic links, so the library has only its plain name.
set_property(TARGET hearsay PROPERTY VERSION)
set_property(TARGET hearsay PROPERTY SOVERSION)

# In a conda environment, both find libfabric and Jansson in that environment's lib folder. The
# library is in lib/pythonX.Y/site-packages/hearsay/lib, and the command in bin.
set_property(TARGET hearsay APPEND PROPERTY INSTALL_RPATH $ORIGIN/../../../..)

install(TARGETS hearsay DESTINATION hearsay/lib)
install(TARGETS hearsay_command DESTINATION ${SKBUILD_SCRIPTS_DIR})
install(DIRECTORY include/ DESTINATION hearsay/include) # for plug-ins
install(DIRECTORY examples/configs DESTINATION ${SKBUILD_DATA_DIR}/share/hearsay)
install(FILES examples/train.sbatch DESTINATION ${SKBUILD_DATA_DIR}/share/hearsay)
