# SPDX-License-Identifier: BSD-2-Clause

# The loader would give it a second C library in every process, so it uses none.
foreach(property COMPILE_OPTIONS LINK_OPTIONS)
	get_directory_property(options ${property})
	list(FILTER options EXCLUDE REGEX sanitize)
	set_directory_properties(PROPERTIES ${property} "${options}")
endforeach()

add_library(anyverbs-audit MODULE audit.c dynamic.c progress.c runtime.c static_tls.c)
target_compile_options(anyverbs-audit PRIVATE -ffreestanding -fno-stack-protector -fno-lto
	-U_FORTIFY_SOURCE)
target_link_options(anyverbs-audit PRIVATE -nostdlib LINKER:-z,defs LINKER:-z,noseparate-code)
if(CMAKE_SYSTEM_PROCESSOR MATCHES aarch64)
	# libgcc's atomics ask the C library what the processor has.
	include(CheckCCompilerFlag)
	check_c_compiler_flag(-mno-outline-atomics HAVE_OUTLINE_ATOMICS)
	target_compile_options(anyverbs-audit PRIVATE $<$<BOOL:${HAVE_OUTLINE_ATOMICS}>:-mno-outline-atomics>)
endif()
set_target_properties(anyverbs-audit PROPERTIES C_VISIBILITY_PRESET hidden)
install(TARGETS anyverbs-audit DESTINATION ${CMAKE_INSTALL_LIBDIR})
