from django.db import models


class Order(models.Model):
    email = models.EmailField()
    dollars = models.PositiveIntegerField()
    is_refunded = models.BooleanField(default=False)


class Complaint(models.Model):
    order = models.ForeignKey(Order, on_delete=models.CASCADE)
    text = models.TextField()
    answer = models.TextField(blank=True)
