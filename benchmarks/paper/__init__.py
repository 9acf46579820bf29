"""The reproduction of Pei and Tax (2018): python -m benchmarks.paper"""
