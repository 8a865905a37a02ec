# SPDX-License-Identifier: BSD-2-Clause
file(GLOB sources CONFIGURE_DEPENDS *.c */*.c)
list(FILTER sources EXCLUDE REGEX "/(hca/profile|format/crc32).c$")
add_library(soft_objects OBJECT ${sources})
set_target_properties(soft_objects PROPERTIES C_VISIBILITY_PRESET hidden)
target_link_libraries(soft_objects PUBLIC ibverbs Threads::Threads)

foreach(target soft_crc32 soft_for_archive)
	add_library(${target} OBJECT format/crc32.c)
	set_target_properties(${target} PROPERTIES C_VISIBILITY_PRESET hidden)
	target_link_libraries(${target} PRIVATE ibverbs)
endforeach()
pkg_check_modules(DEFLATE QUIET IMPORTED_TARGET GLOBAL libdeflate)
pkg_check_modules(ISAL QUIET IMPORTED_TARGET GLOBAL libisal)
if(DEFLATE_FOUND)
	target_link_libraries(soft_for_archive PRIVATE PkgConfig::DEFLATE)
	target_link_libraries(soft_crc32 PUBLIC PkgConfig::$<IF:$<BOOL:${ISAL_FOUND}>,ISAL,DEFLATE>)
	target_compile_definitions(soft_crc32 PRIVATE $<$<BOOL:${ISAL_FOUND}>:WITH_ISAL>)
else()
	message(STATUS "soft0 will reach no other host: install libdeflate-dev (Debian) or libdeflate-devel (Fedora)")
	set_property(TARGET soft_objects soft_crc32 soft_for_archive APPEND
		PROPERTY COMPILE_DEFINITIONS WITHOUT_LIBDEFLATE)
endif()
# The built-in cards. Their files hold no quotation mark or backslash.
file(GLOB cards CONFIGURE_DEPENDS cards/*.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${cards})
set(card_texts "")
foreach(card IN LISTS cards)
	get_filename_component(name ${card} NAME_WE)
	string(MAKE_C_IDENTIFIER card_${name} name)
	file(READ ${card} text)
	string(REPLACE "\n" "\\n" text "${text}")
	string(APPEND card_texts "static const char ${name}[] = \"${text}\";\n")
endforeach()
file(GENERATE OUTPUT card_texts.h CONTENT "${card_texts}")
target_include_directories(soft_objects PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
# The offsets of the locks in util/probe.h need 64 bits everywhere.
target_compile_definitions(soft_objects PUBLIC _FILE_OFFSET_BITS=64)

# See util/descriptor.h.
target_compile_definitions(soft_objects PRIVATE DESCRIPTOR_TAG=SIGTRAP)
# Its threads and its fork handlers must not outlive their code.
target_link_options(soft_objects INTERFACE -Wl,-z,nodelete)
# A message crosses several files. clang would need another linker for this.
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND NOT ANYVERBS_SANITIZE)
	target_compile_options(soft_objects PRIVATE -flto)
	# Code is then made at the link, where a packager's -fPIE must not have the last word.
	target_link_options(soft_objects INTERFACE -flto=auto -fPIC)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
	# Processors that lack PREFETCHW treat it as a no-op.
	target_compile_options(soft_objects PRIVATE -mprfchw)
endif()

anyverbs_add_provider(soft SOFTWARE hca/profile.c)
target_link_libraries(provider_soft PRIVATE soft_objects soft_crc32)
