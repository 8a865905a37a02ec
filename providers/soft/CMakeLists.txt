# SPDX-License-Identifier: BSD-2-Clause
file(GLOB sources CONFIGURE_DEPENDS *.c */*.c)
pkg_check_modules(DEFLATE QUIET IMPORTED_TARGET libdeflate)
if(DEFLATE_FOUND)
	list(FILTER sources EXCLUDE REGEX "/wire/absent.c$")
else()
	message(STATUS "soft0 will reach no other host: install libdeflate-dev (Debian) or libdeflate-devel (Fedora)")
	list(FILTER sources EXCLUDE REGEX "/soft/wire/[^/]*$")
	list(APPEND sources wire/absent.c)
endif()
anyverbs_add_provider(soft SOFTWARE ${sources})
if(DEFLATE_FOUND)
	target_link_libraries(provider_soft PRIVATE PkgConfig::DEFLATE)
endif()
target_link_libraries(provider_soft PRIVATE Threads::Threads)
# Its thread and its fork handlers must not outlive their code.
target_link_options(provider_soft PRIVATE -Wl,-z,nodelete)
# A message crosses several files. clang would need another linker for this.
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND NOT ANYVERBS_SANITIZE)
	target_compile_options(provider_soft PRIVATE -flto)
	# Code is then made at the link, where a packager's -fPIE must not have the last word.
	target_link_options(provider_soft PRIVATE -flto=auto -fPIC)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
	# Processors that lack PREFETCHW treat it as a no-op.
	target_compile_options(provider_soft PRIVATE -mprfchw)
endif()
