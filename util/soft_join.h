/* SPDX-License-Identifier: BSD-2-Clause */
/* How librdmacm tells soft0 that a multicast group has been joined on a network. */
#ifndef UTIL_SOFT_JOIN_H
#define UTIL_SOFT_JOIN_H

/*
 * It makes an address handle for the group with this dlid, which RoCE does not use and no group
 * has, and may destroy that at once. The handle's source GID names the interface.
 */
#define SOFT_JOIN_DLID 0xffff

#endif
