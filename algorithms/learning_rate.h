/* For the rules that divide by the learning rate. */
#pragma once

/* Below this, a step divided by the rate could overflow. */
static const double HS_LEAST_LEARNING_RATE = 1e-30;
