# SPDX-License-Identifier: BSD-2-Clause
# The layout of the Debian and RPM packages, in which nothing of ours hides rdma-core's files.
set(ANYVERBS_SYSTEM_LIBDIR "" CACHE STRING
	"For packages: the system's library folder, relative to the prefix, such as lib64")
if(ANYVERBS_SYSTEM_LIBDIR)
	if(IS_ABSOLUTE ${ANYVERBS_SYSTEM_LIBDIR} OR ANYVERBS_SYSTEM_LIBDIR MATCHES "^lib/?$")
		message(FATAL_ERROR "ANYVERBS_SYSTEM_LIBDIR must be relative to the prefix, and cannot be "
			"lib: lib/anyverbs is the private folder")
	endif()
	# Where the copy goes that /etc/ld.so.conf.d puts ahead of rdma-core's library.
	set(system_folder ${ANYVERBS_SYSTEM_LIBDIR}/anyverbs-system)
	set(CMAKE_INSTALL_BINDIR lib/anyverbs/bin CACHE STRING "" FORCE)
	set(CMAKE_INSTALL_LIBDIR lib/anyverbs/lib CACHE STRING "" FORCE)
	set(CMAKE_INSTALL_INCLUDEDIR include/anyverbs CACHE STRING "" FORCE)
endif()
