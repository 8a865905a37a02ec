# SPDX-License-Identifier: BSD-2-Clause
set(ANYVERBS_SOFT_DEFAULT auto CACHE STRING "What an unset ANYVERBS_SOFT means: auto, on or off")
if(NOT ANYVERBS_SOFT_DEFAULT MATCHES "^(auto|on|off)$")
	message(FATAL_ERROR "ANYVERBS_SOFT_DEFAULT must be auto, on or off")
endif()
string(TOUPPER ${ANYVERBS_SOFT_DEFAULT} soft_default)

# The release of rdma-core whose interface we offer, as build scripts compare it.
set(interface_version 1.18.65.0)

pkg_check_modules(LIBNL IMPORTED_TARGET GLOBAL libnl-3.0 libnl-route-3.0)
if(NOT LIBNL_FOUND)
	message(FATAL_ERROR "libnl is missing: install libnl-3-dev and libnl-route-3-dev (Debian), "
		"or libnl3-devel (Fedora)")
endif()

# Apart from the library, so that tests can link the same code against a fake kernel.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.c */*.c)
list(FILTER sources EXCLUDE REGEX "^static/")
add_library(ibverbs_objects OBJECT ${sources})
target_include_directories(ibverbs_objects PUBLIC include)
target_compile_definitions(ibverbs_objects PRIVATE
	ANYVERBS_VERSION="${PROJECT_VERSION}" ANYVERBS_SOFT_DEFAULT=SOFT_${soft_default})
set(needed PkgConfig::LIBNL Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(ibverbs_objects PUBLIC ${needed})
# Link-time optimisation does not see the .symver directives.
set_source_files_properties(system/private.c PROPERTIES COMPILE_OPTIONS -fno-lto)

function(add_verbs_library name)
	add_library(${name} SHARED ${ARGN})
	# nodelete: providers and their threads outlive a dlclose() of this library.
	target_link_options(${name} PRIVATE
		LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/libibverbs.map LINKER:-z,nodelete)
	set_target_properties(${name} PROPERTIES OUTPUT_NAME ibverbs SOVERSION 1
		VERSION ${interface_version} LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/libibverbs.map)
endfunction()

add_verbs_library(ibverbs)
target_link_libraries(ibverbs PRIVATE ibverbs_objects PUBLIC Threads::Threads)
target_include_directories(ibverbs PUBLIC
	$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
	$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

# The copy that comes ahead of the system's library differs in one file: soft0 is off.
if(ANYVERBS_SYSTEM_LIBDIR)
	add_verbs_library(ibverbs_system device.c
		"$<FILTER:$<TARGET_OBJECTS:ibverbs_objects>,EXCLUDE,[.]dir/([.]/)?device[.]c>")
	target_include_directories(ibverbs_system PRIVATE include)
	target_compile_definitions(ibverbs_system PRIVATE ANYVERBS_SOFT_DEFAULT=SOFT_OFF)
	target_link_libraries(ibverbs_system PRIVATE ${needed})
	set_target_properties(ibverbs_system PROPERTIES
		LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/system)
	install(TARGETS ibverbs_system LIBRARY DESTINATION ${system_folder} NAMELINK_SKIP)
endif()

describe(libibverbs.pc ${CMAKE_INSTALL_FULL_LIBDIR} pkgconfig)

install(TARGETS ibverbs LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(DIRECTORY include/infiniband DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

# anyverbs_add_provider(NAME [SOFTWARE] source...) makes the target provider_NAME.
# NAME is the kernel's name for the driver, unless the provider brings SOFTWARE devices.
function(anyverbs_add_provider name)
	cmake_parse_arguments(PARSE_ARGV 1 arg SOFTWARE "" "")
	set(folder anyverbs)
	if(arg_SOFTWARE)
		set(folder anyverbs/software)
	endif()
	add_library(provider_${name} MODULE ${arg_UNPARSED_ARGUMENTS})
	target_link_libraries(provider_${name} PRIVATE ibverbs)
	# A DT_RUNPATH would hide the program's DT_RPATH from the libraries that we need.
	target_link_options(provider_${name} PRIVATE LINKER:--disable-new-dtags)
	set_target_properties(provider_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name}
		C_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/${folder})
	if(CMAKE_CURRENT_SOURCE_DIR STREQUAL ${PROJECT_SOURCE_DIR}/providers/${name})
		set_property(GLOBAL APPEND PROPERTY ANYVERBS_PROVIDERS ${name}) # for libibverbs.a
	endif()
	install(TARGETS provider_${name} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/${folder})
endfunction()
