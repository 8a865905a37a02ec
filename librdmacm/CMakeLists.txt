# SPDX-License-Identifier: BSD-2-Clause
# The release of rdma-core whose interface we offer, as build scripts compare it.
set(interface_version 1.4.65.0)

file(GLOB sources CONFIGURE_DEPENDS *.c kernel/*.c soft/*.c)
add_library(rdmacm SHARED ${sources})
pkg_check_modules(LIBNL_CORE REQUIRED IMPORTED_TARGET libnl-3.0)
target_link_libraries(rdmacm PUBLIC ibverbs PRIVATE PkgConfig::LIBNL_CORE)
target_include_directories(rdmacm PUBLIC
	$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
	$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# The offsets of the locks on ports need 64 bits everywhere.
target_compile_definitions(rdmacm PRIVATE _FILE_OFFSET_BITS=64)
# See util/descriptor.h.
target_compile_definitions(rdmacm PRIVATE DESCRIPTOR_TAG=SIGFPE)
# nodelete: the software back end's thread outlives a dlclose() of this library.
target_link_options(rdmacm PRIVATE
	LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/librdmacm.map LINKER:-z,nodelete)
# A DT_RUNPATH would hide the program's DT_RPATH from the libraries that we need.
target_link_options(rdmacm PRIVATE LINKER:--disable-new-dtags)
# It works with our libibverbs alone, which lies beside it.
set_target_properties(rdmacm PROPERTIES SOVERSION 1 VERSION ${interface_version}
	LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/librdmacm.map INSTALL_RPATH $ORIGIN
	BUILD_RPATH_USE_ORIGIN ON)

if(NOT ANYVERBS_SANITIZE)
	add_archive(rdmacm ${CMAKE_CURRENT_SOURCE_DIR}/librdmacm.map
		TARGETS rdmacm OBJECTS $<TARGET_OBJECTS:rdmacm>)
endif()

describe(librdmacm.pc ${CMAKE_INSTALL_FULL_LIBDIR} pkgconfig)

install(TARGETS rdmacm LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(DIRECTORY include/rdma DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
