from django.urls import path

from orders import views

urlpatterns = [
    path("orders/<int:order_id>/complaints", views.complain),
    path("complaints/<int:complaint_id>", views.show),
]
