/* SPDX-License-Identifier: BSD-2-Clause */
/* What faults do to a request on its way out, whatever the link. */
#ifndef SOFT_TRANSPORT_INTERCEPT_H
#define SOFT_TRANSPORT_INTERCEPT_H

#include "providers/soft/transport/qp.h"

enum interception {
	REQUEST_PASSES,
	REQUEST_TAKEN, /* the queue has changed, and wants another look */
	REQUEST_WAITS,
};

/* With hca->faults set: for the request at sq.next, before each attempt to send it. */
enum interception faults_intercept(struct qp *qp, struct send_wqe *wqe);

#endif
