from functools import partial

from django.db import transaction
from django.http import HttpRequest, JsonResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_GET, require_POST

from orders.models import Complaint, Order
from stepwell import Client

client = Client()


@require_POST
def complain(request: HttpRequest, order_id: int) -> JsonResponse:
    order = get_object_or_404(Order, id=order_id)
    complaint = Complaint.objects.create(order=order, text=request.POST["text"])
    # Not sooner: a worker could look for the complaint before it is there, or after a rollback.
    ticket, key = {"complaint_id": complaint.id}, f"complaint-{complaint.id}"
    transaction.on_commit(partial(client.submit, "complaints", ticket, idempotency_key=key))
    return JsonResponse({"id": complaint.id}, status=202)


@require_GET
def show(request: HttpRequest, complaint_id: int) -> JsonResponse:
    complaint = get_object_or_404(Complaint, id=complaint_id)
    return JsonResponse({"answer": complaint.answer, "is_refunded": complaint.order.is_refunded})
