# SPDX-License-Identifier: BSD-2-Clause
file(GLOB sources CONFIGURE_DEPENDS *.c */*.c)
anyverbs_add_provider(soft SOFTWARE ${sources})
target_link_libraries(provider_soft PRIVATE Threads::Threads)
# Its thread and its fork handlers must not outlive their code.
target_link_options(provider_soft PRIVATE -Wl,-z,nodelete)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
	# Processors that lack PREFETCHW treat it as a no-op.
	target_compile_options(provider_soft PRIVATE -mprfchw)
endif()
