"""The interactive report: one HTML file that needs nothing else.

contents       what the page shows of each kind of result
page           gathers the parts, and fills in `templates/`
panel          one step or diff as a graph, with the sections that switch along with it
boxes          the folded view as a tree that the browser opens, laid out by `placement`
source, flame, strip, memory    the data of one section each
static/        the styles and the script, which go into the page as they are

To add a section, add a `Section` to a result's `Contents`, or to `panel._sections` if each step
has its own. It holds a chart, or the data for a template of its own.
"""
