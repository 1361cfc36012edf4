//! What a PoolPolicy's status and the events say.
