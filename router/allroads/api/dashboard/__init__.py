"""`/dashboard`: a static page, and the data that it asks for."""

from allroads.api.dashboard import data, page

ROUTES = (
    ("GET", "/dashboard", page.shell),
    ("GET", "/dashboard/static/{name}", page.asset),
    ("GET", "/dashboard/data/overview", data.overview),
    ("GET", "/dashboard/data/decisions", data.decisions),
    ("GET", "/dashboard/data/decisions/{id}", data.decision),
    ("POST", "/dashboard/data/ask", data.ask),
)

__all__ = ["ROUTES"]
