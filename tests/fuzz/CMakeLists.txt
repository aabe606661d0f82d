# Second copies of the readers that act on what they read, with their callees renamed. connect.c
# and barrier.c of this folder define the mocks, so nothing connects to an address in an input.
set(renamed
  hs_network_open hs_network_check hs_network_close hs_oob_udp_open
  hs_barrier_enter_with hs_barrier_sum hs_barrier_do_action
  hs_rendezvous_open hs_provider_list_open hs_provider_list_close hs_provider_select hs_provider_of hs_endpoint_open
  hs_endpoint_address hs_endpoint_add_peer hs_endpoint_unlink hs_probe_run hs_probe_progress hs_multiplex_open
  hs_socket_open_udp hs_socket_listen hs_socket_send_udp
  hs_engine_status hs_engine_start hs_engine_await_barrier hs_engine_fail_rank)
list(TRANSFORM renamed REPLACE ".+" "\\0=fuzzed_\\0")
set(mocked connect.c barrier.c ../../transport/bootstrap/connect.c ../../transport/bootstrap/oob_udp.c
    ../../runtime/lifecycle/barrier.c)
set_source_files_properties(${mocked} PROPERTIES COMPILE_DEFINITIONS "${renamed}")

file(GLOB readers CONFIGURE_DEPENDS *.c)
list(FILTER readers EXCLUDE REGEX "/(entry|replay)[.]c$")
add_library(fuzz_readers OBJECT ${mocked} ${readers})
# Only libFuzzer calls the entry, but every build of the tests compiles it.
add_library(fuzz_entry OBJECT entry.c)
foreach(library fuzz_readers fuzz_entry)
  target_include_directories(${library} PRIVATE ../.. ../../include)
  target_include_directories(${library} SYSTEM PRIVATE ${FABRIC_INCLUDE_DIRS})
endforeach()

if(HEARSAY_FUZZ)
  add_executable(hearsay-fuzz)
  target_link_libraries(hearsay-fuzz PRIVATE fuzz_entry fuzz_readers hearsay_internal)
  target_link_options(hearsay-fuzz PRIVATE -fsanitize=fuzzer)
endif()
