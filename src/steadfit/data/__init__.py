"""From files to tables to model inputs. Nothing here is public.

`_table` reads a file into a frame and leaves text as text. `_features` decides once what each
column holds and encodes any later frame the same way. The other modules serve those two.
"""

__all__: list[str] = []
