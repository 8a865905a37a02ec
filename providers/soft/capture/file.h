/* SPDX-License-Identifier: BSD-2-Clause */
/* ANYVERBS_CAPTURE: a pcap file, to which any number of processes append whole records. */
#ifndef SOFT_CAPTURE_FILE_H
#define SOFT_CAPTURE_FILE_H

#include <sys/uio.h>

#include "providers/soft/hca/hca.h"

/* Sets hca->capture if there is to be a file. Returns 0 or a negative errno. */
int capture_open(struct hca *hca);
void capture_close(struct hca *hca);
/* Appends one packet. The first that does not fit ends the capture, with a line that says why. */
void capture_append(struct capture *capture, struct iovec headers, struct iovec rest);

#endif
