"""Every elementwise operation that back ends lack, written in terms of those that they have."""
