from celery import shared_task
from django.core.mail import send_mail

from orders.models import Order


@shared_task
def mail_refund_notice(order_id: int) -> None:
    order = Order.objects.get(id=order_id)
    send_mail("Your refund", f"${order.dollars} is on its way.", "shop@example.com", [order.email])
