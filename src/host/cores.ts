/** Beyond this, few models run any faster, and each thread costs memory and time to start. */
export const MAX_CORES = 16;
