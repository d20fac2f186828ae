"""Registers the tags of the reconstructors that belong to no integration."""

from typing import Any

from nbdag.serialization import (
    annotations,
    bytecode,
    column_decoder,
    itertools_reducers,
    lru_caches,
    reconstructors,
    set_hash_table,
    string_sets,
    typing_objects,
)
from nbdag.serialization.tags import KEYWORD_MARKER_TAG, register_tags

VALUE_TAGS: dict[str, Any] = {
    "alias_value": typing_objects.set_alias_value,
    "attribute_dict": reconstructors.create_attribute_dict,
    "cached_function": reconstructors.rebuild_lru_cache_wrapper,
    "call_in_module": typing_objects.call_in_module,
    "call_intrinsic": typing_objects.call_intrinsic,
    "cell": reconstructors.create_closure_cell,
    "closed_connection": reconstructors.rebuild_closed_connection,
    "closed_file": reconstructors.rebuild_closed_file,
    "closed_handle": reconstructors.close_handle,
    "code": bytecode.load_code,
    "dict_iterator": reconstructors.rebuild_dict_iterator,
    "dispatch_registry": reconstructors.register_implementations,
    "exception": reconstructors.rebuild_exception,
    "exhausted_csv": reconstructors.rebuild_closed_csv_object,
    "exhausted_generator": reconstructors.create_exhausted_generator,
    "fill_cache": lru_caches.set_lru_cache_entries,
    "function": reconstructors.rebuild_function,
    "function_state": annotations.set_function_state,
    "identity": reconstructors.return_unchanged,
    "columns": column_decoder.fill_container,
    "iterator_advanced": itertools_reducers.restore_partly_consumed_iterator,
    "iterator_chain": itertools_reducers.restore_chain,
    "iterator_combinatoric": itertools_reducers.restore_combinatoric,
    "iterator_exhausted_group": itertools_reducers.restore_exhausted_group,
    "iterator_reject_item": itertools_reducers.reject_item,
    "iterator_with_keywords": itertools_reducers.restore_with_keywords,
    "module": reconstructors.load_module,
    "module_attribute": reconstructors.load_module_attribute,
    "new_instance": reconstructors.call_new_method,
    "pickle_sequence": reconstructors.unpickle_all,
    "plain_data": reconstructors.rebuild_tree,
    "reopened_file": reconstructors.reopen_file,
    "set": reconstructors.rebuild_set,
    "set_attributes": reconstructors.set_attributes,
    "set_table": set_hash_table.rebuild_set_table,
    "state_and_fields": reconstructors.set_state_and_fields,
    "string_set": string_sets.decode_string_set,
    "uninitialized_instance": reconstructors.create_uninitialized_instance,
    "update_dict": reconstructors.update_instance_dict,
    KEYWORD_MARKER_TAG: lru_caches.KEYWORD_MARKER,
}

register_tags(VALUE_TAGS)
