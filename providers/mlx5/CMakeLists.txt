# SPDX-License-Identifier: BSD-2-Clause
# The provider has barriers only for these processors; see barrier.h.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|aarch64|arm64)$" AND CMAKE_SIZEOF_VOID_P EQUAL 8)
	anyverbs_add_provider(mlx5 ah.c buffer.c builder.c cq.c dbrec.c poll.c provider.c qp.c
		recv.c send.c srq.c uar.c)
	# Rings are bytes that are written as segments of many types.
	target_compile_options(provider_mlx5 PRIVATE -fno-strict-aliasing)
endif()
