# SPDX-License-Identifier: BSD-2-Clause
# The release of rdma-core whose interface we offer, as build scripts compare it.
set(interface_version 1.4.65.0)

add_library(rdmacm SHARED
	address.c addrinfo.c channel.c connect.c device.c endpoint.c event.c id.c kernel.c lookup.c
	multicast.c process.c qp.c route.c
	soft/backend.c soft/connect.c soft/handshake.c soft/local.c soft/loop.c soft/mad.c
	soft/ports.c soft/presence.c soft/wire.c)
target_link_libraries(rdmacm PUBLIC ibverbs)
target_include_directories(rdmacm PUBLIC
	$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
	$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# The offsets of the port registry need 64 bits everywhere.
target_compile_definitions(rdmacm PRIVATE _FILE_OFFSET_BITS=64)
# nodelete: the software back end's thread outlives a dlclose() of this library.
target_link_options(rdmacm PRIVATE
	LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/librdmacm.map LINKER:-z,nodelete)
# It works with our libibverbs alone, which lies beside it.
set_target_properties(rdmacm PROPERTIES SOVERSION 1 VERSION ${interface_version}
	LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/librdmacm.map INSTALL_RPATH $ORIGIN)

set(pc_folder ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH pc_to_prefix ${pc_folder} ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH pc_to_include ${pc_folder} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(librdmacm.pc.in librdmacm.pc @ONLY)

install(TARGETS rdmacm LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(DIRECTORY include/rdma DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/librdmacm.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
