"""Sites, links and tokens."""

from fastapi import APIRouter

from ecmr import api
from ecmr.model import SiteName
from ecmr_controller.api.gate import Admin, Controller, Viewer
from ecmr_controller.changes import site_topic

router = APIRouter()


@router.get("/sites", tags=["sites"])
def list_sites(ecmr: Controller, user: Viewer) -> list[api.Site]:
    return ecmr.site_list()


@router.post("/sites", status_code=201, tags=["sites"])
def add_site(site: api.NewSite, ecmr: Controller, user: Admin) -> api.Secret:
    """Returns a join token, which works once and for a day. Call again for a new one."""
    return api.Secret(token=ecmr.invite(site.name))


@router.delete("/sites/{name}", status_code=204, tags=["sites"])
def remove_site(name: SiteName, ecmr: Controller, user: Admin) -> None:
    """Revokes the site's credential and fails the jobs that run there."""
    ecmr.sites.remove(name)
    ecmr.links.forget(name)
    ecmr.jobs.reconcile()
    ecmr.changes.announce(site_topic(name))


@router.post("/links/probe", tags=["sites"])
async def probe_links(ecmr: Controller, user: Admin) -> list[api.Site]:
    """Measures the links between all idle sites, and answers when that is done."""
    await ecmr.prober.measure_now()
    return ecmr.site_list()


@router.get("/tokens", tags=["tokens"])
def list_tokens(ecmr: Controller, user: Admin) -> list[api.Token]:
    return ecmr.tokens.listed()


@router.post("/tokens", status_code=201, tags=["tokens"])
def add_token(token: api.NewToken, ecmr: Controller, user: Admin) -> api.Secret:
    return api.Secret(token=ecmr.tokens.add(token))


@router.delete("/tokens/{name}", status_code=204, tags=["tokens"])
def revoke_token(name: SiteName, ecmr: Controller, user: Admin) -> None:
    ecmr.tokens.revoke(name)
