"""From files to tables to model inputs. Nothing here is public.

`table` reads a file into a frame and leaves text as text. `features` decides once what each
column holds and encodes any later frame the same way. The other modules serve those two.
"""
