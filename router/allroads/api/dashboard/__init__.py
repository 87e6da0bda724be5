"""`/dashboard`: a static page, and the data that it asks for."""

from fastapi import APIRouter

from allroads.api.dashboard import data, page

router = APIRouter(include_in_schema=False)
router.add_route("/dashboard", page.shell)
router.add_route("/dashboard/static/{name:path}", page.asset)
router.include_router(data.router, prefix="/dashboard/data")

__all__ = ["router"]
