"""The kinds of event, one module for each family.

Fields with no default are *clear*: they sit in the record, and control state may depend on them.
Fields that default to None are *content*: the record holds only a commitment, and the field is
None wherever the content is withheld or erased.
"""
