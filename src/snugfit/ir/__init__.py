"""A method as dataflow over storages and views."""
