/* SPDX-License-Identifier: BSD-2-Clause */
/* <netinet/udp.h>, with the socket options that RHEL 8's glibc does not name. */
#ifndef KERNEL_HEADERS_UDP_H
#define KERNEL_HEADERS_UDP_H

#include <netinet/udp.h>

#ifndef UDP_SEGMENT
#define UDP_SEGMENT 103
#endif

#ifndef UDP_GRO
#define UDP_GRO 104
#endif

#endif
